#include "broker/httpclient/libcurl.h"

#include <dlfcn.h>

#include "common/mem.h"

#define LIBRARY "libcurl.so.4"

struct libcurl libcurl;

static bool find_functions(void *library)
{
#define X(name) REQUIRE(libcurl.name = dlsym(library, "curl_" #name));
    LIBCURL_FUNCTIONS(X)
#undef X
    return true;
}

bool libcurl_load(struct error *err)
{
    static bool is_loaded;
    if (is_loaded)
        return true;

    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library || !find_functions(library))
        return FAIL(err, "cannot load " LIBRARY ": %s; install libcurl", dlerror());
    CURLcode code = libcurl.global_init_mem(CURL_GLOBAL_DEFAULT, mem_alloc, mem_free, mem_resize,
                                            mem_strdup, mem_array);
    is_loaded = code == CURLE_OK;
    return is_loaded || FAIL(err, "cannot start libcurl: %s", libcurl.easy_strerror(code));
}
