dn_unit_test(images-store SOURCES store.c LIBRARIES dn_image_store dn_test_support)
