#include "common/spelling.h"

#define GUESS_LENGTH_MAX 64

static bool same_letter(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

/* The optimal string alignment distance. */
static size_t edit_distance(struct span a, struct span b)
{
    uint8_t cost[GUESS_LENGTH_MAX + 1][GUESS_LENGTH_MAX + 1];
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int least = cost[i - 1][j - 1] + !same_letter(a.ptr[i - 1], b.ptr[j - 1]);
            least = MIN(least, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a.ptr[i - 1], b.ptr[j - 2]) &&
                same_letter(a.ptr[i - 2], b.ptr[j - 1]))
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[a.len][b.len];
}

bool spelling_is_one_edit(struct span a, struct span b)
{
    if (a.len > b.len + 1 || b.len > a.len + 1)
        return false;
    while (a.len && b.len && same_letter(a.ptr[0], b.ptr[0]))
        a = span_skip(a, 1), b = span_skip(b, 1);
    while (a.len && b.len && same_letter(a.ptr[a.len - 1], b.ptr[b.len - 1]))
        a.len--, b.len--;
    if (a.len == 2 && b.len == 2)
        return same_letter(a.ptr[0], b.ptr[1]) && same_letter(a.ptr[1], b.ptr[0]);
    return MAX(a.len, b.len) == 1;
}

void spelling_offer(struct spelling_guess *guess, const char *word)
{
    struct span candidate = span_of(word);
    if (guess->typed.len > GUESS_LENGTH_MAX || candidate.len > GUESS_LENGTH_MAX)
        return;
    size_t distance = edit_distance(guess->typed, candidate);
    bool is_close = distance <= (candidate.len > 4 ? 2 : 1);
    if (is_close && (!guess->best || distance < guess->distance)) {
        guess->best = word;
        guess->distance = distance;
    }
}
