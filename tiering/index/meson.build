sources += files('chunks.c', 'contents.c', 'copy.c', 'index.c', 'namespace.c', 'pending.c', 'recent.c')
sources += files('records.c', 'saved.c', 'table.c', 'verify.c')
