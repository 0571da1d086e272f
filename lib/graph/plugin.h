// A user's own GPU kernel for an operator that a function defines. docs/own-operators.md describes the file.
#pragma once
#include "graph/dim.h"

// What a launch has enough blocks for.
typedef enum PluginGrid { GRID_ELEMENTS, GRID_ROWS, GRID_FIXED } PluginGrid;

typedef struct Plugin {
    const char *name;          // of the operator and of its device function: an identifier
    const char *path, *source; // of the whole file
    int line;                  // of its pragma
    PluginGrid grid;
    int blocks, threads, shared_bytes;
} Plugin;
typedef LIST(Plugin) Plugins;

// Reads a file, and the pragma of each operator in it. Errors start with the path and the line.
bool plugins_read(Arena *arena, const char *path, Plugins *plugins, Error *err);

// A node's number, or list of numbers.
typedef struct PluginSetting {
    const char *name; // an identifier
    DType type;       // F32 or I64
    bool is_list;
    LIST(Number) numbers;
} PluginSetting;

// One of the tensors that lie one after another in the result of an OP_PLUGIN.
typedef struct PluginOutput {
    DType type;
    Shape shape;
    Dim start; // in bytes
} PluginOutput;

typedef struct PluginCall {
    const Plugin *plugin;
    bool takes_settings;
    LIST(PluginSetting) settings;
    LIST(PluginOutput) outputs;
} PluginCall;

bool is_identifier(const char *text); // to C
