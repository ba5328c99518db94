sources += files('heat.c', 'record.c', 'tree.c')
