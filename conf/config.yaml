# Every option, with its default. docs/configuration.md explains them.
defaults:
  - reading_options # data.bands, data.mag and so on, from src/photoz_torch/reading_options.py
  - _self_
  - data: sample
  - model: mixture_ensemble
  - search: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
device: cpu # cuda, cuda:N or auto
trainer: {} # any arguments of Lightning's Trainer, such as trainer.max_time=00:01:00:00
init_from: null # a model file or a run folder, to fine-tune

data:
  name: null
  path: null # a file, a glob, a folder or a list
  test_path: null # test on this, and train on all of path
  format: null # of text files, if it is not recognised: csv, blanks, ipac, latex...
  names: null # of all columns of delimited text without a usable header
  absent: [] # bands that a file may lack
  redshift: redshift # null if there are no spectra, which needs filters
  classes: null # a column of labels such as GALAXY, QSO and STAR; or auto, for stars at z = 0
  filters: null # a name or a file for each band, to pretrain on simulations; see photoz filters
  id: null
  groups: null # what a named set offers to the ablation
  galex_mag: {fuv: fuv_mag, nuv: nuv_mag}
  galex_mag_err: null
  ra: ra
  dec: dec
  target_flags: primTarget
  petro_mag: null # these three, in r, complete the LRG colour cuts
  petro_r50: null
  psf_mag: null

galex: null # use: add FUV and NUV; require: only keep the objects that have them

selection:
  z_min: null
  z_max: null
  mag_max: null
  lrg: null # flag, colors or auto
  where: null # a condition on any columns, such as z_flag >= 3

split:
  seed: null # by default, the run's seed
  validation: 0.2
  test: 0.2 # with 0, the saved model learns from every spectrum
  folds: null # K-fold cross-validation, which leaves out_of_fold.parquet
  repeats: 1 # more adds that many random splits, reported as mean and deviation
  validate: false # score the validation rows too; a sweep always does

weights:
  column: null
  even: false # even out the training set's density
  target: null # the catalogue that is to be predicted; only its photometry is read
  target_format: null # as data.format and data.names
  target_names: null

search: null
ablation:
  repeats: 0
  groups: null # {name: [columns]}; by default those that the data offers
objective: null # what a sweep's winner is chosen by; null leaves it to the model
report: true
overwrite: false

hydra:
  output_subdir: null
  job:
    name: photoz
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  callbacks:
    summary:
      _target_: photoz_torch.cli.hydra_app.SweepSummary
  help:
    template: |
      Train a model, and report on it.

        photoz train +experiment=gg_near
        photoz train +experiment=pdf data=file data.path=spectra.fits data.mag=mag_% data.redshift=z_spec
        photoz train -m +experiment=gg_near 'model.hidden=range(18,26)'

      Choose one of each group with GROUP=NAME, and an experiment with +experiment=NAME:

      $APP_CONFIG_GROUPS
      Change any option with KEY=VALUE:

      $CONFIG
      How the photometry is written (% stands for the band):
      ${hydra.help.footer}
