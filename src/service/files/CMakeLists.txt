# The reader's side of a view, whose hash the writer shares.
add_library(dn_view STATIC ${PROJECT_SOURCE_DIR}/src/ring/view.c)

add_library(dn_files STATIC
  access.c attrs.c bind.c clients.c create.c data.c files.c handles.c hidden.c intents.c listing.c
  lookup.c mounts.c nodes.c pins.c publish.c recover.c remove.c sharing.c slots.c tickets.c vet.c views.c
  absences.c scope.c xattrs.c
  backings.c linkage.c loaders.c passthrough.c
  abroad.c arbiter.c claims.c envoy.c locks.c losses.c lost_locks.c ranges.c stragglers.c)
target_link_libraries(dn_files PUBLIC dn_common dn_insight dn_ring dn_view)
