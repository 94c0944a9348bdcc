#include "proxy/inspect/charset.h"

#include <fnmatch.h>

#include "common/error.h"
#include "common/mem.h"

static bool keeps_ascii(struct span name)
{
    static const char *const globs[] = {
        "utf-8",
        "utf8",
        "us-ascii",
        "ascii",
        "binary",
        "iso-8859-[1-9]",
        "iso-8859-1[0-6]",
        "iso8859-1",
        "latin1",
        "latin-1",
        "windows-125[0-8]",
        "cp125[0-8]",
        "windows-874",
        "tis-620",
        "koi8-[ru]",
        "euc-jp",
        "euc-kr",
        "shift[_-]jis",
        "windows-31j",
        "gb2312",
        "gbk",
        "gb18030",
        "big5",
    };
    AUTO_FREE char *text = span_dup(name);
    for (size_t i = 0; i < COUNT_OF(globs); i++) {
        if (fnmatch(globs[i], text, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

/* This parses as loosely as any server might. `charset*` is the extended form of RFC 2231. */
bool charset_is_readable(struct span type)
{
    while (type.len) {
        struct span value = span_take_until(&type, ';');
        while (value.len && !span_take_prefix_nocase(&value, SPAN("charset")))
            span_take(&value, 1);
        if (!span_contains(value, '='))
            continue;
        struct span suffix = span_trim(span_take_until(&value, '='));
        value = span_trim(value);
        if (span_ends_with(span_skip(value, 1), SPAN("\"")) && span_take_prefix(&value, SPAN("\"")))
            value.len--;
        REQUIRE(suffix.len == 0 && keeps_ascii(value));
    }
    return true;
}

bool charset_has_wide_mark(struct span text)
{
    return span_take_prefix(&text, SPAN("\xff\xfe")) || span_take_prefix(&text, SPAN("\xfe\xff")) ||
           span_take_prefix(&text, SPAN("\0\0\xfe\xff"));
}
