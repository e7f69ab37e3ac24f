name: desi
id: targetid
bands: [g, r, z, w1, w2]
mag: flux_%
mag_err: flux_ivar_%
flux_zero_point: 22.5
flux_ivar: true
extinction: ebv
extinction_coefficients: {g: 3.214, r: 2.165, z: 1.211, w1: 0.184, w2: 0.113} # the Legacy Surveys' own
redshift: z
