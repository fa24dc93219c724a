# The client's page reader, for tests; libdanaus compiles its own, freestanding.
add_library(dn_pages STATIC ${PROJECT_SOURCE_DIR}/src/ring/pages.c)
