name: zcosmos
id: id_zcosmos
bands: [u, b, g, v, r, i, z, j, k]
mag: "%_photzi25"
mag_err: e%_photzi25
reference_band: i
redshift: zpec
ra: alpha
dec: delta
