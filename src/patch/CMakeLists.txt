add_library(dn_patch STATIC code.c excerpt.c library.c planner.c slot.c)
target_include_directories(dn_patch PRIVATE ${UTHASH_INCLUDE_DIR})
target_link_libraries(dn_patch PUBLIC dn_common ${ZYDIS_LIBRARY})
