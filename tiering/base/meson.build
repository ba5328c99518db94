sources += files('budget.c', 'crash.c', 'error.c', 'log.c', 'pool.c', 'text.c')
