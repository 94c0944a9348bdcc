/* The files in page/, which are part of the program. */
#pragma once

struct page_file {
    const char *path, *type, *text;
};

/* NULL if there is none at this path of a URL. */
const struct page_file *page_find(const char *path);
