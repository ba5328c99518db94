sources += files('chunks.c', 'contents.c', 'index.c', 'namespace.c', 'pending.c', 'recent.c', 'records.c', 'table.c')
sources += files('copy.c', 'saved.c', 'verify.c')
