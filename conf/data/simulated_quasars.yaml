name: simulated_quasars
id: id
mag: [psf_%, fiber_%, petro_%, model_%]
mag_err: [psf_err_%, fiber_err_%, petro_err_%, model_err_%]
galex_mag: {fuv: mag_fuv, nuv: mag_nuv}
galex_mag_err: {fuv: mag_err_fuv, nuv: mag_err_nuv}
