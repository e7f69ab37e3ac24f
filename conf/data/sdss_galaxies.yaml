name: sdss_galaxies
id: objID
mag: dered_%
redshift: z
mag_system: sdss
