name: sample
id: id
mag_system: pogson # made from fluxes
groups:
  petrosian: [petro_u, petro_g, petro_r, petro_i, petro_z]
  2mass: [twomass_j, twomass_h, twomass_k]
