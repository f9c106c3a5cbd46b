install_subdir('.', install_dir: get_option('includedir') / 'onehop/device', strip_directory: true,
               exclude_files: 'meson.build')
