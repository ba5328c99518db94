sources += files('acl.c', 'budget.c', 'crash.c', 'error.c', 'log.c', 'pool.c', 'text.c')
sources += files('config.c', 'config_drives.c', 'config_file.c', 'config_keys.c', 'config_value.c', 'units.c')
sources += files('config_live.c', 'config_rules.c', 'glob.c')
sources += files('device.c', 'listen.c')

sources += files('doctor_rows.c')

sources += files('lock.c', 'machine.c')
