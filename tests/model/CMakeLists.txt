# It runs none of our code, so once is enough.
if(NOT DANAUS_SANITIZE)
  add_test(NAME ring-model COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check)
  set_tests_properties(ring-model PROPERTIES TIMEOUT 400 LABELS unit)
endif()
