sources += files('counts.c', 'replay.c', 'trace.c')
sources += files('rules.c')
sources += files('heat.c', 'record.c', 'simulate.c', 'tree.c', 'yardstick.c')
sources += files('guess.c', 'lead.c')
