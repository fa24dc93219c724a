# Code that runs inside applications links against nothing, so that one file loads into any of them.
# Linking dn_freestanding gives a target the flags for that; dn_runtime stands in for the C library.
add_library(dn_freestanding INTERFACE)
target_include_directories(dn_freestanding INTERFACE ${PROJECT_SOURCE_DIR}/libdanaus)
target_compile_options(dn_freestanding INTERFACE
  -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-sanitize=all -fno-stack-protector
  -U_FORTIFY_SOURCE -fasynchronous-unwind-tables -ffunction-sections -fdata-sections -O2)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # The trampolines do not save the upper halves of vector registers, and are not branch targets.
  target_compile_options(dn_freestanding INTERFACE -mno-avx -fcf-protection=none)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_compile_options(dn_freestanding INTERFACE -mno-outline-atomics)
endif()
target_link_options(dn_freestanding INTERFACE
  -nostdlib -fno-sanitize=all
  LINKER:-z,now,-z,defs,-z,noexecstack,-Bsymbolic,--gc-sections,--eh-frame-hdr,--as-needed)

add_library(dn_runtime OBJECT memory.c socket.c string.c)
target_link_libraries(dn_runtime PUBLIC dn_freestanding)
# Or the compiler would turn these functions' loops into calls to themselves.
target_compile_options(dn_runtime PRIVATE -ffreestanding)

# What preload/hook.h declares. It needs dn_runtime and a dispatcher beside it.
set(hook_sources hook.c hook_call.c hook_entry.S hook_foreign.c hook_loader.c hook_object.c
  hook_plan.c hook_process.c)
list(TRANSFORM hook_sources PREPEND ${PROJECT_SOURCE_DIR}/libdanaus/preload/)
add_library(dn_hook OBJECT ${hook_sources})
target_link_libraries(dn_hook PUBLIC dn_freestanding)
