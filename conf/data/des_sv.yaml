name: des_sv
bands: [u, g, r, i, z, Y]
mag: "%_auto"
mag_err: "%_auto_err"
reference_band: i
redshift: z
