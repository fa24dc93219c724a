# Installing, and the Debian package. The command finds the rest in ../lib and ../libexec, so those
# are fixed, and an installation can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS danaus DESTINATION bin)
install(TARGETS danaus-import danaus-monitor danaus-probe danaus-service danaus-supervisor
  DESTINATION libexec)
install(TARGETS danaus-preload DESTINATION lib)
install(FILES ../include/danaus.h DESTINATION include)
install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME danaus)
install(FILES ../README.md DESTINATION share/doc/danaus)
install(FILES ../LICENSE DESTINATION share/doc/danaus RENAME copyright)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/danaus)

foreach(helper mount.danaus umount.fuse.danaus)
  file(CREATE_LINK ../bin/danaus ${CMAKE_CURRENT_BINARY_DIR}/${helper} SYMBOLIC)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${helper} DESTINATION sbin)
endforeach()

set_target_properties(danaus-library PROPERTIES EXPORT_NAME danaus)
install(TARGETS danaus-library EXPORT Danaus DESTINATION lib INCLUDES DESTINATION include)
install(EXPORT Danaus NAMESPACE Danaus:: DESTINATION lib/cmake/Danaus FILE DanausConfig.cmake)
write_basic_package_version_file(DanausConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(danaus.pc.in danaus.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/DanausConfigVersion.cmake DESTINATION lib/cmake/Danaus)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/danaus.pc DESTINATION lib/pkgconfig)

# The unit names the prefix, which `cmake --install --prefix` chooses late.
install(CODE "set(template \"${CMAKE_CURRENT_SOURCE_DIR}/danaus@.service.in\")")
install(CODE [[
  get_filename_component(CMAKE_INSTALL_PREFIX "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  string(REGEX REPLACE "/$" "" CMAKE_INSTALL_PREFIX "${CMAKE_INSTALL_PREFIX}")
  set(unit "${CMAKE_INSTALL_PREFIX}/lib/systemd/system/danaus@.service")
  configure_file("${template}" "$ENV{DESTDIR}${unit}" @ONLY)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${unit}")
]])

# The manual pages are pages of docs/.
find_program(LOWDOWN lowdown)
function(manual_page name section page summary)
  set(source ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  set(rules ${CMAKE_CURRENT_SOURCE_DIR}/manual.sed)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${page}.head "# NAME\n\n${name} - ${summary}\n\n# DESCRIPTION\n")
  add_custom_command(OUTPUT ${name}.${section} DEPENDS ${source} ${rules} VERBATIM
    COMMAND sed -f ${rules} ${source} | cat ${page}.head -
      | ${LOWDOWN} -s -Tman --out-no-smarty -M title=${name} -M section=${section}
        -M "source=Danaus ${PROJECT_VERSION}" -o ${name}.${section})
  add_custom_target(manual-${page} ALL DEPENDS ${name}.${section})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.${section} DESTINATION share/man/man${section})
endfunction()

if(LOWDOWN)
  manual_page(danaus 1 commands "run a filesystem client for each tenant of a host")
  manual_page(libdanaus 3 api "call a Danaus pool directly")
  manual_page(danaus.conf 5 configuration "describe a Danaus pool, its services and its mounts")
else()
  message(WARNING "lowdown is missing, so there will be no manual pages")
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Danaus authors")
set(CPACK_PACKAGE_DESCRIPTION
  "Each tenant gets a service on its own cores, which runs a union over a cache\nover CephFS. Unmodified programs reach it through shared memory, or by FUSE.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS fuse3)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "runc | crun, skopeo")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ceph-common, bash-completion")
include(CPack)
