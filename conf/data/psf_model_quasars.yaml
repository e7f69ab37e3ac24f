name: psf_model_quasars
id: objid
mag: [mag_%, dered_%]
mag_err: null
redshift: spec_z
mag_system: sdss
