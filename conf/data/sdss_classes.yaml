name: sdss_classes
id: objID
mag: dered_%
redshift: z
mag_system: sdss
