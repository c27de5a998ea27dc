// Copies the transactions of a Yellowstone block straight into serialised RawTransactions.
// Its twin, slice_in_python of prism_ingest, also judges every message that this one declines.

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { VARINT = 0, FIXED64 = 1, SIZED = 2, FIXED32 = 5 };
#define TAG(number, type) ((number) << 3 | (type))

typedef struct {
    const uint8_t *at, *end;
} Span;

typedef struct {
    uint64_t tag, number;  // `number` is a varint's value
    Span bytes;            // a sized field's
} Field;

typedef struct {
    Span info;
    uint64_t index;
    bool is_vote;
} Entry;

static size_t length(Span span) { return (size_t)(span.end - span.at); }

static bool read_varint(Span *in, int most_bytes, uint64_t *value) {
    *value = 0;
    for (int i = 0; i < most_bytes && in->at < in->end; i++) {
        uint8_t byte = *in->at++;
        *value |= (uint64_t)(byte & 0x7F) << 7 * i;
        if (byte < 0x80) return true;
    }
    return false;
}

static bool read_field(Span *in, Field *field) {
    uint64_t size;
    if (!read_varint(in, 2, &field->tag) || field->tag >> 3 == 0) return false;
    switch (field->tag & 7) {
    case VARINT:
        return read_varint(in, 9, &field->number);
    case FIXED64:
        size = 8;
        break;
    case FIXED32:
        size = 4;
        break;
    case SIZED:
        if (!read_varint(in, 4, &size)) return false;
        break;
    default:
        return false;
    }
    if (size > length(*in)) return false;
    field->bytes = (Span){in->at, in->at + size};
    in->at += size;
    return true;
}

static size_t varint_size(uint64_t value) {
    size_t size = 1;
    while (value >>= 7) size++;
    return size;
}

static uint8_t *write_varint(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static uint8_t *write_field(uint8_t *out, uint8_t tag, uint64_t value) {
    *out++ = tag;
    return write_varint(out, value);
}

static size_t sized(size_t size) { return 1 + varint_size(size) + size; }

// The block of an update that has nothing else but its filters' names and its time.
static bool find_block(Span update, Span *block) {
    Field field;
    bool found = false;
    while (update.at < update.end) {
        if (!read_field(&update, &field)) return false;
        if (field.tag == TAG(5, SIZED) && !found) {
            *block = field.bytes;
            found = true;
        } else if (field.tag >> 3 != 1 && field.tag >> 3 < 11) {
            return false;
        }
    }
    return found;
}

// Whether an instruction's data starts with one of VOTING_TAGS, of prism_decode.solana.programs.
static bool is_voting(Span data) {
    enum { VOTING = 1 << 2 | 1 << 6 | 1 << 8 | 1 << 9 | 0xF << 12 };
    return length(data) >= 4 && data.at[0] < 16 && VOTING >> data.at[0] & 1 &&
           !(data.at[1] | data.at[2] | data.at[3]);
}

// Goes down from an info to its instructions, and clears `is_vote` if one of them does not vote.
static bool check_vote(Span in, size_t depth, bool *is_vote) {
    static const uint64_t path[] = {TAG(3, SIZED), TAG(2, SIZED), TAG(4, SIZED), TAG(3, SIZED)};
    enum { INSTRUCTION = 3 };
    Span data = {in.at, in.at};
    Field field;
    while (in.at < in.end) {
        if (!read_field(&in, &field)) return false;
        if (field.tag != path[depth]) continue;
        if (depth == INSTRUCTION) data = field.bytes;
        else if (!check_vote(field.bytes, depth + 1, is_vote)) return false;
    }
    if (depth == INSTRUCTION && !is_voting(data)) *is_vote = false;
    return true;
}

static bool read_entry(Span info, Entry *entry) {
    Field field;
    *entry = (Entry){info, 0, false};
    while (info.at < info.end) {
        if (!read_field(&info, &field)) return false;
        if (field.tag == TAG(2, VARINT)) entry->is_vote = field.number != 0;
        if (field.tag == TAG(5, VARINT)) entry->index = field.number;
    }
    if (entry->is_vote && !check_vote(entry->info, 0, &entry->is_vote)) return false;
    return entry->index <= UINT32_MAX;
}

static int by_index(const void *a, const void *b) {
    uint64_t left = ((const Entry *)a)->index, right = ((const Entry *)b)->index;
    return (left > right) - (left < right);
}

static size_t body_size(const Entry *entry, uint64_t slot) {
    return sized(length(entry->info)) + 1 + varint_size(slot);
}

static PyObject *write_group(const Entry *entries, size_t count, uint64_t slot) {
    size_t indexes = 0, payloads = 0;
    for (size_t i = 0; i < count; i++) {
        indexes += varint_size(entries[i].index);
        payloads += sized(sized(body_size(&entries[i], slot)));
    }
    size_t size = count ? sized(indexes) + payloads : 0;
    PyObject *group = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!group || !count) return group;
    uint8_t *out = write_field((uint8_t *)PyBytes_AS_STRING(group), TAG(1, SIZED), indexes);
    for (size_t i = 0; i < count; i++) out = write_varint(out, entries[i].index);
    for (size_t i = 0; i < count; i++) {
        size_t body = body_size(&entries[i], slot), info = length(entries[i].info);
        out = write_field(out, TAG(2, SIZED), sized(body));  // RawTransactions.payloads
        out = write_field(out, TAG(4, SIZED), body);         // SubscribeUpdate.transaction
        out = write_field(out, TAG(1, SIZED), info);
        memcpy(out, entries[i].info.at, info);
        out = write_field(out + info, TAG(2, VARINT), slot);
    }
    return group;
}

static PyObject *write_groups(const Entry *entries, size_t count, uint64_t slot, size_t limit) {
    PyObject *groups = PyList_New(0);
    size_t start = 0;
    while (groups && (start < count || !PyList_GET_SIZE(groups))) {
        size_t end = start, size = 0;
        while (end < count && size < limit) size += sized(body_size(&entries[end++], slot));
        PyObject *group = write_group(entries + start, end - start, slot);
        if (!group || PyList_Append(groups, group) < 0) Py_CLEAR(groups);
        Py_XDECREF(group);
        start = end;
    }
    return groups;
}

// `entries` and `rest` have room for the block's transactions and for its other fields.
static PyObject *cut(Span block, Entry *entries, PyObject *rest, size_t limit) {
    uint8_t *out = (uint8_t *)PyBytes_AS_STRING(rest);
    size_t count = 0, kept = 0;
    uint64_t slot = 0;
    Field field;
    for (const uint8_t *start = block.at; read_field(&block, &field); start = block.at) {
        if (field.tag == TAG(6, SIZED)) {
            if (!read_entry(field.bytes, &entries[count++])) Py_RETURN_NONE;
            continue;
        }
        if (field.tag == TAG(1, VARINT)) slot = field.number;
        memcpy(out, start, (size_t)(block.at - start));
        out += block.at - start;
    }
    qsort(entries, count, sizeof(Entry), by_index);
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && entries[i].index == entries[i + 1].index) Py_RETURN_NONE;
        if (!entries[i].is_vote) entries[kept++] = entries[i];
    }
    PyObject *groups = write_groups(entries, kept, slot, limit);
    if (!groups) return NULL;
    return Py_BuildValue("OnnN", rest, (Py_ssize_t)count, (Py_ssize_t)kept, groups);
}

static PyObject *slice_update(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *update;
    Py_ssize_t limit;
    if (!PyArg_ParseTuple(arguments, "Sn", &update, &limit)) return NULL;
    if (limit < 1) return PyErr_Format(PyExc_ValueError, "a group cannot hold %zd bytes", limit);
    const uint8_t *data = (const uint8_t *)PyBytes_AS_STRING(update);
    Span block = {data, data};
    if (!find_block((Span){data, data + PyBytes_GET_SIZE(update)}, &block)) Py_RETURN_NONE;

    size_t count = 0, others = 0;
    Field field;
    for (Span in = block; in.at < in.end;) {
        const uint8_t *start = in.at;
        if (!read_field(&in, &field)) Py_RETURN_NONE;
        if (field.tag == TAG(6, SIZED)) count++;
        else others += (size_t)(in.at - start);
    }
    Entry *entries = PyMem_Calloc(count + 1, sizeof(Entry));
    if (!entries) return PyErr_NoMemory();
    PyObject *rest = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)others);
    PyObject *result = rest ? cut(block, entries, rest, (size_t)limit) : NULL;
    Py_XDECREF(rest);
    PyMem_Free(entries);
    return result;
}

static PyMethodDef methods[] = {
    {"slice_update", slice_update, METH_VARARGS,
     "(update, group_bytes) -> (the block less its transactions, sent, kept, groups), or None"},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_slicing", .m_methods = methods};

PyMODINIT_FUNC PyInit__slicing(void) { return PyModule_Create(&module); }
