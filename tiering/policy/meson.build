sources += files('counts.c', 'replay.c', 'trace.c')
sources += files('rules.c')
sources += files('heat.c', 'record.c', 'simulate.c', 'tree.c', 'baselines.c')
sources += files('predictor.c', 'plan_window.c')

sources += files('chunk_heat.c', 'victims.c')
