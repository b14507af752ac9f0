defaults:
  - default

app_name: seedbed
header: |
  Train one run:  python train.py model=cnn data=fashion
  Compare seeds:  python train.py -m model=mlp,cnn data=fashion seed=1,2,3,4,5
footer: |
  Add your choices to see their keys: python train.py data=timeseries model=gru --help
template: |
  ${hydra.help.header}
  == Groups (group=choice) ==
  $APP_CONFIG_GROUPS
  == Settings (key=value) ==
  $CONFIG
  ${hydra.help.footer}
