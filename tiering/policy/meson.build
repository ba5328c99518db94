sources += files('baselines.c', 'chunk_heat.c', 'counts.c', 'heat.c', 'plan_entry.c', 'plan_ranges.c')
sources += files('plan_window.c', 'predictor.c', 'readahead.c', 'record.c', 'replay.c', 'replay_chunks.c')
sources += files('rules.c', 'simulate.c', 'trace.c', 'tree.c', 'victims.c')
