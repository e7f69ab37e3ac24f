name: vvds
id: ds_spectra.NUM
mag: MAG_AUTO_%
mag_err: MAGERR_AUTO_%
reference_band: i
redshift: ds_spectra.Z
ra: ds_spectra.ALPHA
dec: ds_spectra.DELTA
