sources += files('contents.c', 'index.c', 'namespace.c', 'pending.c', 'records.c', 'table.c')
