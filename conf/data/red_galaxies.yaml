name: red_galaxies
id: objid
mag_err: null
extinction: ebv
extinction_coefficients: sf11
groups:
  petroR50: [petroR50_r]
  petroR90: [petroR90_r]
mag_system: sdss
