# NASA's simulated turbofan engines.
defaults:
  - run_to_failure
  - _self_

_target_: seedbed.data.run_to_failure.Cmapss
subset: FD001
path: ${oc.env:SEEDBED_DATA,data}/cmapss
download: cmapss/${.subset}
time: cycle
sensors: [sensor_2, sensor_3, sensor_4, sensor_7, sensor_8, sensor_9, sensor_11, sensor_12, sensor_13,
  sensor_14, sensor_15, sensor_17, sensor_20, sensor_21]
conditions: [setting_1, setting_2, setting_3]
cap: 125
