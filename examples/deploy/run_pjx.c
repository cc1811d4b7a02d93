// Runs a .pjx from one f32 vector to another, through the PJRT C API. The lengths may be dynamic.
//
//   cc run_pjx.c -o run_pjx -L dist -lxlac_pjrt_runtime -Wl,-rpath,dist && ./run_pjx model.pjx [--output NAME] 1 2 3 4
//
// A real program would include pjrt_c_api.h. This one declares the little that it uses.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  size_t size;
  void *extensions;
} Header;

typedef struct {
  Header header, version_header;
  int major, minor;
  void *(*functions[])(void *arguments);
} Api;

const Api *GetPjrtApi(void);
// Beside PJRT: the position of a name in a PJRT_Executable, or -1.
int64_t xlac_parameter_position(const void *executable, const char *name);
int64_t xlac_output_position(const void *executable, const char *name);

enum {
  ERROR_MESSAGE = 1,
  PLUGIN_INITIALIZE = 3,
  EVENT_DESTROY = 5,
  EVENT_AWAIT = 8,
  CLIENT_CREATE = 10,
  CLIENT_DESTROY = 11,
  CLIENT_ADDRESSABLE_DEVICES = 16,
  CLIENT_BUFFER_FROM_HOST = 22,
  EXECUTABLE_DESTROY = 40,
  EXECUTABLE_NUM_OUTPUTS = 44,
  LOADED_DESTROY = 50,
  LOADED_GET_EXECUTABLE = 51,
  LOADED_EXECUTE = 55,
  DESERIALIZE_AND_LOAD = 56,
  BUFFER_DESTROY = 58,
  BUFFER_TO_HOST = 70,
};
enum { TYPE_F32 = 11 };

static void fail(int length, const char *message) {
  fprintf(stderr, "error: %.*s\n", length, message);
  exit(1);
}

static void call(int function, Header *arguments, size_t size) {
  *arguments = (Header){size, NULL};
  void *error = GetPjrtApi()->functions[function](arguments);
  if (!error) return;
  struct { Header header; void *error; const char *text; size_t length; } message = {{sizeof message, NULL}, error, "", 0};
  GetPjrtApi()->functions[ERROR_MESSAGE](&message);
  fail((int)message.length, message.text);
}
#define CALL(function, arguments) call(function, &(arguments).header, sizeof(arguments))

static void call_on(int function, void *object) {
  struct { Header header; void *object; } arguments = {.object = object};
  CALL(function, arguments);
}

static void finish(void *event) {
  call_on(EVENT_AWAIT, event);
  call_on(EVENT_DESTROY, event);
}

static char *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END) || ftell(file) < 0) fail(-1, "cannot open the .pjx");
  char *bytes = malloc(*size = ftell(file));
  rewind(file);
  if (!bytes || fread(bytes, 1, *size, file) != *size) fail(-1, "cannot read the .pjx");
  fclose(file);
  return bytes;
}

int main(int argc, char **argv) {
  const char *name = argc > 3 && !strcmp(argv[2], "--output") ? argv[3] : NULL;
  int first = name ? 4 : 2;
  if (argc <= first) fail(-1, "usage: run_pjx MODEL.pjx [--output NAME] NUMBER...");
  int64_t count = argc - first;
  float numbers[count];
  for (int i = 0; i < count; i++) numbers[i] = strtof(argv[first + i], NULL);

  struct { Header header; } initialize;
  CALL(PLUGIN_INITIALIZE, initialize);
  struct { Header header; void *options; size_t option_count; void *store[4], *client, *more_store[2]; } create = {0};
  CALL(CLIENT_CREATE, create);
  struct { Header header; void *client, **list; size_t count; } devices = {.client = create.client};
  CALL(CLIENT_ADDRESSABLE_DEVICES, devices);

  struct { Header header; void *client; char *bytes; size_t size; void *loaded; } load = {.client = create.client};
  load.bytes = read_file(argv[1], &load.size);
  CALL(DESERIALIZE_AND_LOAD, load);
  free(load.bytes);
  struct { Header header; void *loaded, *executable; } get = {.loaded = load.loaded};
  CALL(LOADED_GET_EXECUTABLE, get);
  struct { Header header; void *executable; size_t count; } outputs = {.executable = get.executable};
  CALL(EXECUTABLE_NUM_OUTPUTS, outputs);
  int64_t wanted = name ? xlac_output_position(get.executable, name) : 0;
  call_on(EXECUTABLE_DESTROY, get.executable);
  if (wanted < 0 || outputs.count == 0) fail(-1, "the program has no such output");

  struct {
    Header header;
    void *client, *data;
    int type;
    int64_t *dims; size_t rank;
    int64_t *strides; size_t stride_count;
    int semantics;
    void *device, *memory, *layout, *done, *buffer;
  } input = {.client = create.client, .data = numbers, .type = TYPE_F32, .dims = &count, .rank = 1, .device = devices.list[0]};
  CALL(CLIENT_BUFFER_FROM_HOST, input);
  finish(input.done);

  struct {
    Header header;
    void *send, *recv; size_t send_count, recv_count;
    int launch_id;
    int64_t *not_donated; size_t not_donated_count;
    void *context;
  } options = {.header = {sizeof options, NULL}};
  void *results[outputs.count], **argument_list = &input.buffer, **output_list = results;
  struct {
    Header header;
    void *loaded, *options, ***arguments;
    size_t device_count, argument_count;
    void ***outputs, **events, *device;
  } execute = {{0}, load.loaded, &options, &argument_list, 1, 1, &output_list, NULL, NULL};
  CALL(LOADED_EXECUTE, execute);

  // Without a destination, this gives the result's actual size.
  struct { Header header; void *buffer, *layout; float *to; size_t size; void *done; } copy = {.buffer = results[wanted]};
  CALL(BUFFER_TO_HOST, copy);
  if (!(copy.to = malloc(copy.size + 1))) fail(-1, "out of memory");
  CALL(BUFFER_TO_HOST, copy);
  finish(copy.done);
  for (size_t i = 0; i < copy.size / sizeof(float); i++) printf("%g\n", copy.to[i]);

  free(copy.to);
  for (size_t i = 0; i < outputs.count; i++) call_on(BUFFER_DESTROY, results[i]);
  call_on(BUFFER_DESTROY, input.buffer);
  call_on(LOADED_DESTROY, load.loaded);
  call_on(CLIENT_DESTROY, create.client);
  return 0;
}
