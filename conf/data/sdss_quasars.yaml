name: sdss_quasars
id: SDSS
mag: "%_mag"
mag_err: sig_%_mag
redshift: z
mag_system: sdss
