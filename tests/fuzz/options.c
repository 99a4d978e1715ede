/* What users type: both command lines with the source string, the server's config file, and
 * fields of control requests. All of it is only parsed. */
#include "common/text.h"
#include "fs/mount/setup/settings.h"
#include "server/config/parse.h"
#include "tests/fuzz/fuzz.h"
#include "transport/provider/fault.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_WORDS = 64 };

struct command_line {
    char *owned[MAX_WORDS];
    char *words[MAX_WORDS + 1]; /* which a parser may reorder */
    int count;
};

/* The input's lines. A --config is left out, since its file would be read. */
static void split(struct rfs_decoder input, struct command_line *line)
{
    *line = (struct command_line){ .words = { "program" }, .count = 1 };
    while (input.left && line->count < MAX_WORDS) {
        const uint8_t *end = memchr(input.data, '\n', input.left);
        char *word = fuzz_copy_text(fuzz_take(&input, end ? (size_t)(end - input.data) : SIZE_MAX));

        fuzz_take(&input, 1);
        if (strstr(word, "--config"))
            word[0] = '\0';
        line->owned[line->count] = word;
        line->words[line->count++] = word;
    }
}

static void require_json(json_t *value)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY);

    REQUIRE(text);
    free(text);
    json_decref(value);
}

static void require_explained(int result, const struct rfs_error *error)
{
    REQUIRE(result == -error->code && error->message[0]);
    require_json(rfs_error_json(error));
}

static void parse_mount_line(struct command_line *line)
{
    struct rfs_mount_settings settings = { 0 };
    struct rfs_error error;
    int result = rfs_mount_settings_parse(&settings, line->count, line->words, &error);

    if (result) {
        require_explained(result, &error);
        return;
    }
    REQUIRE(settings.client.server_count > 0 && settings.client.export_path[0]);
    for (size_t i = 0; i < settings.client.server_count; i++)
        REQUIRE(settings.client.servers[i].host[0] && settings.client.servers[i].port);
    require_json(rfs_options_json(rfs_mount_options, &settings));
    require_json(rfs_options_json(rfs_client_options, &settings.client));
}

static void parse_server_words(int count, char **words)
{
    struct rfs_server_settings settings = { 0 };
    struct rfs_error error;
    int result = rfs_server_settings_parse(&settings, count, words, &error);
    char host[RFS_HOST_SIZE];
    uint16_t port;

    if (result)
        require_explained(result, &error);
    else
        require_json(rfs_server_settings_json(&settings));
    for (size_t i = 0; i < settings.listen.count; i++)
        rfs_address_split(settings.listen.values[i], host, &port, &error);
    rfs_server_settings_free(&settings);
}

static void parse_config(struct rfs_decoder input)
{
    char *words[] = { "program", "--config=config.json", "--tos=1", NULL };

    fuzz_enter_scratch();
    fuzz_write_file("config.json", input.data, input.left);
    parse_server_words(RFS_COUNT_OF(words) - 1, words);
}

static void check_path_comes_back(const char *path)
{
    json_t *object = json_pack("{s:o}", "path", rfs_path_json(path));
    char back[PATH_MAX];

    REQUIRE(rfs_json_get_path(object, "path", back) && strcmp(back, path) == 0);
    json_decref(object);
}

static void parse_request(struct rfs_decoder input)
{
    json_t *request = json_loadb((const char *)input.data, input.left, 0, NULL);
    struct rfs_fault fault;
    struct rfs_error error;
    char path[PATH_MAX];
    int result;

    if (json_is_object(request)) {
        result = rfs_fault_parse(request, &fault, &error);
        if (result)
            require_explained(result, &error);
        if (rfs_json_get_path(request, "path", path) && path[0])
            check_path_comes_back(path);
    }
    json_decref(request);
}

int fuzz_options(const uint8_t *data, size_t size)
{
    enum { MOUNT_LINE, SERVER_LINE, REQUEST, CONFIG, KINDS };
    struct rfs_decoder input = { .data = data, .left = size };
    unsigned kind = rfs_get_u8(&input) % KINDS;
    struct command_line line;

    split(input, &line);
    if (kind == MOUNT_LINE)
        parse_mount_line(&line);
    else if (kind == SERVER_LINE)
        parse_server_words(line.count, line.words);
    else if (kind == CONFIG)
        parse_config(input);
    else
        parse_request(input);
    for (int i = 0; i < line.count; i++)
        free(line.owned[i]);
    return 0;
}
