#include "audit/retention_scan.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/clock.h"

/* A file that may be removed. */
struct candidate {
    const struct audit_chain *chain;
    uint64_t number, size;
    int64_t time; /* of its last record */
    bool is_last; /* of those that an ended chain has left */
};

struct stock {
    struct candidate *candidates;
    size_t count;
    uint64_t size; /* of those, and of the file that is being written when it is full */
};

/* A chain with no seal may be live, or the evidence of tampering. */
static bool has_ended(const struct survey *survey, const struct audit_chain *chain)
{
    AUTO_FREE char *path = chain_seal_path(survey->seals, chain->name);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    return fd >= 0 && !chain_seal_is_held(fd);
}

/* Once the file has changed, it may ask to keep more than these terms do. */
static bool is_current(const struct survey_terms *terms)
{
    if (!terms->policy)
        return true;
    struct file_stamp now = file_stamp_of(terms->policy);
    return now.inode && file_stamp_equal(&now, &terms->stamp);
}

/* A first record with no such field comes from a version that removed nothing. */
static bool has_same_policy(const struct survey *survey, const struct audit_chain *chain)
{
    AUTO(audit_lines_free)
    struct audit_lines lines = {.path =
                                    chain_file_path(survey->logs, chain->name, chain->files[0])};
    AUTO_BUF struct buf field = {0};
    struct span header;
    struct error ignored;

    chain_add_policy(&field, survey->terms.policy);
    return audit_lines_next(&lines, &header, &ignored) == AUDIT_LINE &&
           span_search(header, buf_span(&field)) < header.len;
}

static bool read_signed(const char *path, struct buf *text)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct error ignored;
    return fd >= 0 && file_read_fd(fd, SURVEY_SIGNED_SIZE_MAX, text, &ignored);
}

/* Unless it does, the seal is the evidence that somebody else has removed the chain's end. */
static bool ends_by(const struct survey *survey, const struct audit_chain *chain, uint64_t file)
{
    AUTO_FREE char *path = chain_seal_path(survey->seals, chain->name);
    AUTO_BUF struct buf text = {0};
    struct chain_key key = chain_public_key(survey->private_key);
    struct chain_seal seal;
    REQUIRE(read_signed(path, &text));
    struct span contents = buf_span(&text);
    return chain_parse_seal(chain_take_seal(&contents), chain->name, &key, &seal) &&
           seal.file <= file;
}

static void take_stock(struct stock *stock, const struct survey *survey,
                       const struct audit_chain *chain, bool is_own)
{
    int64_t time = 0;
    for (size_t i = 0; i < chain->file_count; i++) {
        AUTO_FREE char *path = chain_file_path(survey->logs, chain->name, chain->files[i]);
        bool is_last = !is_own && i + 1 == chain->file_count;
        struct stat status;
        if (lstat(path, &status) < 0 || (is_own && chain->files[i] >= survey->own_file))
            continue;
        /* A chain loses only its start, whatever the clock has done. */
        time = MAX(time, status.st_mtim.tv_sec * CLOCK_SECOND + status.st_mtim.tv_nsec / 1000000);
        *APPEND(stock->candidates, stock->count) =
            (struct candidate){chain, chain->files[i], (uint64_t)status.st_size, time, is_last};
        stock->size += (uint64_t)status.st_size;
    }
}

static int by_age(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;
    if (first->time != second->time)
        return first->time < second->time ? -1 : 1;
    if (first->chain != second->chain)
        return first->chain < second->chain ? -1 : 1;
    return (first->number > second->number) - (first->number < second->number);
}

/* NULL if there is no room for another. */
static struct cut *cut_of(struct survey *survey, const struct audit_chain *chain)
{
    for (struct cut *cut = survey->cuts; cut < survey->cuts + survey->cut_count; cut++) {
        if (strcmp(cut->chain, chain->name) == 0)
            return cut;
    }
    survey->has_more = survey->cut_count == SURVEY_CUTS_MAX;
    if (survey->has_more)
        return NULL;
    survey->cuts[survey->cut_count] = (struct cut){mem_strdup(chain->name)};
    return &survey->cuts[survey->cut_count++];
}

static void choose(struct survey *survey, struct stock *stock)
{
    const struct audit_settings *settings = &survey->terms.settings;
    if (stock->count)
        qsort(stock->candidates, stock->count, sizeof *stock->candidates, by_age);

    for (size_t i = 0; i < stock->count; i++) {
        const struct candidate *file = &stock->candidates[i];
        bool is_old = settings->max_age && survey->now - file->time > settings->max_age;
        bool must_go = is_old || stock->size > settings->keep;
        struct cut *cut = must_go ? cut_of(survey, file->chain) : NULL;
        if (!cut)
            return;
        *APPEND(cut->files, cut->file_count) = file->number;
        cut->bytes += file->size;
        cut->is_for_age = is_old;
        cut->is_whole = file->is_last && ends_by(survey, file->chain, file->number);
        stock->size -= file->size;
    }
}

static bool is_all_pruned(const struct survey *survey, const struct audit_chain *chain,
                          struct span note)
{
    struct chain_key key = chain_public_key(survey->private_key);
    uint64_t last;
    return chain_parse_pruning(note, chain->name, &key, &last) && ends_by(survey, chain, last);
}

/* A crash can come between the removal of a chain's last file and that of its seal. */
static void note_remnant(struct survey *survey, const struct audit_chain *chain)
{
    AUTO_FREE char *note_path = chain_pruning_path(survey->seals, chain->name);
    AUTO_FREE char *seal_path = chain_seal_path(survey->seals, chain->name);
    AUTO_BUF struct buf note = {0}, seal = {0};
    struct span after_seal = read_signed(seal_path, &seal) ? buf_span(&seal) : SPAN("");
    chain_take_seal(&after_seal);

    bool is_pruned =
        is_all_pruned(survey, chain, after_seal) ||
        (read_signed(note_path, &note) && is_all_pruned(survey, chain, buf_span(&note)));
    struct cut *cut = is_pruned ? cut_of(survey, chain) : NULL;
    if (cut)
        cut->is_whole = true;
}

bool survey_take(struct survey *survey, struct error *err)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    struct stock stock = {.size = survey->terms.settings.rotate};
    TRY(audit_list(survey->logs, survey->seals, NULL, &listing, err));

    bool takes_others = is_current(&survey->terms);
    for (const struct audit_chain *chain = listing.chains; chain < listing.chains + listing.count;
         chain++) {
        bool is_own = strcmp(chain->name, survey->own_chain) == 0;
        if (!is_own && !(takes_others && has_ended(survey, chain)))
            continue;
        if (!is_own && !chain->file_count)
            note_remnant(survey, chain);
        else if (is_own || has_same_policy(survey, chain))
            take_stock(&stock, survey, chain, is_own);
    }
    choose(survey, &stock);
    mem_free(stock.candidates);
    return true;
}

void survey_clear(struct survey *survey)
{
    while (survey->cut_count) {
        struct cut *cut = &survey->cuts[--survey->cut_count];
        mem_free(cut->chain);
        mem_free(cut->files);
    }
    survey->has_more = false;
}
