# The settings that all runs of an experiment share. docs/experiments.md has the commands.
common:
  user_dir: fairseq_divslt
  tensorboard_logdir: ${checkpoint.save_dir}
task:
  _name: diverse_sign_translation
  data: ???
model:
  _name: sign_graph
checkpoint:
  save_dir: ${hydra:runtime.output_dir}
hydra:
  job:
    chdir: false
  sweep:
    dir: runs
    subdir: ${hydra.job.override_dirname}
