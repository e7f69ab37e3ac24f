name: galex_quasars
mag_err: null
extinction: ebv
extinction_coefficients: sf11
mag_system: sdss
