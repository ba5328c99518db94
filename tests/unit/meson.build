cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  httpd = dependency('libmicrohttpd', include_type: 'system') # For mocks.
  # Built only for `meson test`, so that a plain build yields one binary.
  found = run_command('find', meson.current_source_dir(), '-name', 'test_*.c', '-printf', '%f\n', check: true)
  foreach file : found.stdout().split()
    name = file.split('.')[0]
    if not get_option('s3').disabled() or not name.startswith('test_s3')
      test(name, executable(name, file, dependencies: [tiering, cmocka, httpd], build_by_default: false), timeout: 300)
    endif
  endforeach
endif
