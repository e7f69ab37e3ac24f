name: jwst
bands: [f435w, f606w, f814w, f090w, f115w, f150w, f200w, f277w, f356w, f410m, f444w]
mag_err: "%_err"
flux_zero_point: 23.9
reference_band: f277w
redshift: zspec
