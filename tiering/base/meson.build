sources += files('acl.c', 'budget.c', 'config.c', 'config_drives.c', 'config_file.c', 'config_keys.c')
sources += files('config_live.c', 'config_rules.c', 'config_value.c', 'crash.c', 'device.c')
sources += files('doctor_rows.c', 'error.c', 'glob.c', 'listen.c', 'lock.c', 'log.c', 'machine.c', 'pool.c')
sources += files('text.c', 'units.c')
