#include "cli/console/page.h"

#include <string.h>

#include "common/base.h"

#define FILES(EACH)                        \
    EACH(index, html, "text/html")         \
    EACH(style, css, "text/css")           \
    EACH(icon, svg, "image/svg+xml")       \
    EACH(main, js, "text/javascript")      \
    EACH(dom, js, "text/javascript")       \
    EACH(api, js, "text/javascript")       \
    EACH(changes, js, "text/javascript")   \
    EACH(outcomes, js, "text/javascript")  \
    EACH(approvals, js, "text/javascript") \
    EACH(sessions, js, "text/javascript")  \
    EACH(requests, js, "text/javascript")  \
    EACH(refusals, js, "text/javascript")  \
    EACH(traffic, js, "text/javascript")

#define EMBED(name, suffix, type)                                  \
    __asm__(".pushsection .rodata\n"                               \
            "page_" #name ":\n"                                    \
            ".incbin \"cli/console/page/" #name "." #suffix "\"\n" \
            ".byte 0\n"                                            \
            ".popsection\n");                                      \
    extern const char page_##name[] __attribute__((visibility("hidden")));
FILES(EMBED)

#define ROW(name, suffix, type) {"/" #name "." #suffix, type "; charset=utf-8", page_##name},
static const struct page_file files[] = {FILES(ROW)};

const struct page_file *page_find(const char *path)
{
    if (strcmp(path, "/") == 0)
        path = "/index.html";
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (strcmp(path, files[i].path) == 0)
            return &files[i];
    }
    return NULL;
}
