dn_unit_test(files SOURCES fixture.c main.c access.c paths.c recovery.c table.c
             LIBRARIES dn_files dn_dir dn_test_support)
