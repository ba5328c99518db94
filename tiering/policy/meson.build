sources += files('counts.c', 'replay.c', 'replay_chunks.c', 'trace.c')
sources += files('rules.c')
sources += files('heat.c', 'record.c', 'simulate.c', 'tree.c', 'baselines.c')
sources += files('predictor.c', 'readahead.c', 'plan_entry.c', 'plan_ranges.c', 'plan_window.c')

sources += files('chunk_heat.c', 'victims.c')
