if get_option('s3').allowed()
  add_project_arguments('-DTIERFS_S3', language: 'c')
  foreach name : ['libcurl', 'expat']
    deps += dependency(name, include_type: 'system')
  endforeach
  sources += files('alias.c', 'client.c', 'credentials.c', 'explain.c', 'guard.c', 'http.c', 'keys.c',
    'ledger.c', 'list.c', 'multipart.c', 'object.c', 'page.c', 'process.c', 'profile.c', 'remove.c', 'role.c',
    's3.c', 'settings.c', 'sigv4.c', 'sources.c', 'spread.c', 'write.c', 'xml.c')
endif
