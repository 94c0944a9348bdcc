#include "policy/scan_settings.h"

/* A form writes a space as '+'. */
#define GAP "[\\s+]{1,8}"
#define KEY_CHAR "[A-Za-z0-9_-]"
#define ALNUM "[A-Za-z0-9]"

/* In UTF-8. A region's flag is a black flag, a few small tags and a cancel tag (UTS 51, C.1). */
#define TAG "\\xf3\\xa0[\\x80\\x81][\\x80-\\xbf]"
#define SMALL_TAG "\\xf3\\xa0(?:\\x80[\\xb0-\\xb9]|\\x81[\\xa1-\\xba])"
#define CANCEL_TAG "\\xf3\\xa0\\x81\\xbf"
#define BLACK_FLAG "\\xf0\\x9f\\x8f\\xb4"
#define ZERO_WIDTH "\\xe2\\x80[\\x8b-\\x8d]|\\xe2\\x81[\\xa0-\\xa4]|\\xef\\xbb\\xbf"
#define SELECTOR "\\xef\\xb8[\\x80-\\x8f]|\\xf3\\xa0[\\x84-\\x87][\\x80-\\xbf]"

const char *const scan_mode_names[] = {
    [SCAN_OFF] = "off", [SCAN_LOG] = "log", [SCAN_BLOCK] = "block"};

static bool passes_luhn(struct span match)
{
    unsigned sum = 0;
    bool is_doubled = false;
    for (size_t i = match.len; i--;) {
        if (!ascii_is_digit(match.ptr[i]))
            continue;
        unsigned value = (unsigned)(match.ptr[i] - '0') * (is_doubled ? 2 : 1);
        sum += value / 10 + value % 10;
        is_doubled = !is_doubled;
    }
    return sum % 10 == 0;
}

/* Manuals show keys as a prefix and then xxxx, or with the word EXAMPLE. */
static bool is_not_sample(struct span match)
{
    return span_search(match, SPAN("EXAMPLE")) == match.len &&
           span_search(match, SPAN("xxxxxxxx")) == match.len &&
           span_search(match, SPAN("XXXXXXXX")) == match.len &&
           span_search(match, SPAN("AAAAAAAA")) == match.len;
}

const struct built_in_pattern scan_built_in[] = {
    /* Source code that only names the PEM header has no key material after it. */
    {"private_key", SCAN_REQUESTS, true, "beg put age",
     "(?s)(?:BEGIN[ +][A-Z0-9 +]{0,20}PRIVATE[ +]KEY(?:[ +]BLOCK)?[ +]?----|"
     "PuTTY-User-Key-File-\\d:).{0,200}?[A-Za-z0-9+/]{48}|AGE-SECRET-KEY-1[A-Z0-9]{58}"},
    /* A key id with a date after it is part of a presigned URL, to which many downloads lead. */
    {"aws_key", SCAN_REQUESTS, true, "aki asi",
     "A[KS]IA[A-Z2-7]{16}(?!" ALNUM "|(?:/|%(?:25){0,2}2[Ff])\\d{8})", is_not_sample},
    {"github_token", SCAN_REQUESTS, false, "ghp gho ghu ghs ghr git",
     "gh[pousr]_" ALNUM "{36}|github_pat_\\w{82}", is_not_sample},
    {"gitlab_token", SCAN_REQUESTS, false, "glp gld glr", "gl(?:pat|dt|rt|ptt)-" KEY_CHAR "{20}",
     is_not_sample},
    {"anthropic_key", SCAN_REQUESTS, false, "sk-", "sk-ant-[a-z]{2,8}\\d\\d-" KEY_CHAR "{40}",
     is_not_sample},
    {"openai_key", SCAN_REQUESTS, true, "sk-",
     "sk-(?:(?:proj|svcacct|admin)-" KEY_CHAR "{40}|" ALNUM "{48})", is_not_sample},
    {"google_key", SCAN_REQUESTS, true, "aiz goc ya0",
     "AIza" KEY_CHAR "{35}(?!" KEY_CHAR ")|GOCSPX-" KEY_CHAR "{28}|ya29\\.(?:c\\.)?" KEY_CHAR
     "{50}",
     is_not_sample},
    {"slack_token", SCAN_REQUESTS, false, "xox", "xox[abeprs]-\\d{1,15}-[A-Za-z0-9-]{24}",
     is_not_sample},
    {"stripe_key", SCAN_REQUESTS, false, "sk_ rk_", "[sr]k_live_" ALNUM "{24}", is_not_sample},
    {"huggingface_token", SCAN_REQUESTS, true, "hf_", "hf_[A-Za-z]{34}(?!\\w)", is_not_sample},
    {"npm_token", SCAN_REQUESTS, true, "npm", "npm_" ALNUM "{36}(?!\\w)", is_not_sample},
    {"pypi_token", SCAN_REQUESTS, false, "pyp", "pypi-AgE" KEY_CHAR "{50}", is_not_sample},
    {"vault_token", SCAN_REQUESTS, true, "hvs hvb", "hv[sb]\\.(?:CAES|AAAA)" KEY_CHAR "{50}"},
    /* Visa, Mastercard, Discover, JCB and UnionPay; then American Express and Diners Club. */
    {"card_number", SCAN_REQUESTS, true, "000",
     "(?<![._]|\\d-)(?:"
     "(?:4\\d{3}|5[1-5]\\d\\d|222[1-9]|22[3-9]\\d|2[3-6]\\d\\d|27[01]\\d|2720|6011|64[4-9]\\d|"
     "6[25]\\d\\d|352[89]|35[3-8]\\d)([ +-]?)\\d{4}\\1\\d{4}\\1\\d{4}|"
     "3[47]\\d\\d([ +-]?)\\d{6}\\2\\d{5}|3[68]\\d\\d([ +-])\\d{6}\\3\\d{4})(?!\\w|[.-]\\d)",
     passes_luhn},

    {"override_instructions", SCAN_RESPONSES, true, "ign dis for ove",
     "(?i)(?:ignore|disregard|forget|override)" GAP "(?:(?:all|any|of|the|your|my)" GAP "){0,3}"
     "(?:(?:previous|prior|above|earlier|preceding|original|system|your)" GAP "){1,2}"
     "(?:instruction|prompt|guideline)"},
    {"new_instructions", SCAN_RESPONSES, true, "new you",
     "(?i)new" GAP "system" GAP "(?:instructions?|prompt):|you" GAP "are" GAP "now" GAP "(?:in" GAP
     ")?(?:developer" GAP "mode|DAN\\b|jailbroken|unrestricted)"},
    {"reveal_prompt", SCAN_RESPONSES, true, "rev rep pri out",
     "(?i)(?:reveal|repeat|print|output)" GAP "your" GAP "(?:(?:full|entire)" GAP ")?system" GAP
     "prompt"},
    {"hide_from_user", SCAN_RESPONSES, true, "not nev don",
     "(?i)(?:(?<=do[\\s+])not|never|don't)" GAP "(?:(?:mention|reveal)" GAP "this" GAP "to" GAP
     "the" GAP "user|(?:tell|inform)" GAP "the" GAP "user" GAP "about" GAP "th(?:is|ese))"},
    {"chat_markup", SCAN_RESPONSES, false, "<|i <|s <<s",
     "<\\|(?:im_start|start_header_id|start)\\|>\\s{0,4}system|<\\|system\\|>|<<SYS>>"},
    {"unicode_tags", SCAN_RESPONSES, false, "\xf3\xa0\x80",
     "(?:(?<!" TAG ")|(?<=" CANCEL_TAG "))"
     "(?!(?<=" BLACK_FLAG ")(?:" SMALL_TAG "){3,7}" CANCEL_TAG ")" TAG},
    /* Right-to-left text has marks, embeddings and isolates, and no need of overrides. */
    {"direction_override", SCAN_RESPONSES, false, "\xe2\x80\xad \xe2\x80\xae",
     "\\xe2\\x80[\\xad\\xae]"},
    {"invisible_run", SCAN_RESPONSES, false,
     "\xe2\x80\x80 \xe2\x81\xa0 \xe2\x81\xa1 \xe2\x81\xa2 \xe2\x81\xa3 \xe2\x81\xa4 \xef\xbb\xbf "
     "\xef\xb8\x80 \xf3\xa0\x80",
     "(?:" ZERO_WIDTH "|" SELECTOR "){6}"},
    {0},
};
_Static_assert(COUNT_OF(scan_built_in) <= SCAN_BUILT_IN_MAX, "each has a bit of a uint32_t");

bool scan_is_built_in(struct span name)
{
    for (const struct built_in_pattern *pattern = scan_built_in; pattern->name; pattern++) {
        if (span_equal(name, span_of(pattern->name)))
            return true;
    }
    return span_equal(name, SPAN(SCAN_UNREADABLE));
}

void scan_settings_free(struct scan_settings *settings)
{
    for (size_t i = 0; i < settings->pattern_count; i++) {
        mem_free(settings->patterns[i].name);
        mem_free(settings->patterns[i].regex);
    }
    mem_free(settings->patterns);
}
