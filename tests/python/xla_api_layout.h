#pragma once

// Compiles only if Kiln's declarations of XLA's interface agree with jaxlib's. test_jax.py tries it.

#include <xla/ffi/api/c_api.h>

#include "3rdparty/xla_api.h"

namespace kiln::xla {

#define SAME_FIELD(ours, field, theirs, their_field)                                \
  static_assert(offsetof(ours, field) == offsetof(XLA_FFI_##theirs, their_field) && \
                sizeof(ours::field) == sizeof(XLA_FFI_##theirs::their_field))
#define SAME_VALUE(ours, theirs) static_assert(static_cast<int>(ours) == XLA_FFI_##theirs)

static_assert(kMajorVersion == XLA_FFI_API_MAJOR && kMinorVersion <= XLA_FFI_API_MINOR);
SAME_VALUE(kInvalidArgument, Error_Code_INVALID_ARGUMENT);
SAME_VALUE(kInternal, Error_Code_INTERNAL);
SAME_VALUE(kMetadataExtension, Extension_Metadata);
SAME_VALUE(kStringAttribute, AttrType_STRING);

SAME_FIELD(Version, major, Api_Version, major_version);
SAME_FIELD(Version, minor, Api_Version, minor_version);
SAME_FIELD(Metadata, version, Metadata, api_version);
SAME_FIELD(Metadata, traits, Metadata, traits);
SAME_FIELD(Extension, metadata, Metadata_Extension, metadata);
SAME_FIELD(Text, data, ByteSpan, ptr);
SAME_FIELD(Text, size, ByteSpan, len);
SAME_FIELD(Buffer, type, Buffer, dtype);
SAME_FIELD(Buffer, data, Buffer, data);
SAME_FIELD(Buffer, rank, Buffer, rank);
SAME_FIELD(Buffer, extents, Buffer, dims);
SAME_FIELD(Buffers, count, Args, size);
SAME_FIELD(Buffers, items, Args, args);
SAME_FIELD(Buffers, count, Rets, size);
SAME_FIELD(Buffers, items, Rets, rets);
SAME_FIELD(Attributes, count, Attrs, size);
SAME_FIELD(Attributes, kinds, Attrs, types);
SAME_FIELD(Attributes, names, Attrs, names);
SAME_FIELD(Attributes, values, Attrs, attrs);
SAME_FIELD(CreateError, message, Error_Create_Args, message);
SAME_FIELD(CreateError, code, Error_Create_Args, errc);
SAME_FIELD(GetStream, context, Stream_Get_Args, ctx);
SAME_FIELD(GetStream, stream, Stream_Get_Args, stream);
SAME_FIELD(GetOrdinal, context, DeviceOrdinal_Get_Args, ctx);
SAME_FIELD(GetOrdinal, ordinal, DeviceOrdinal_Get_Args, device_ordinal);
SAME_FIELD(Allocate, context, DeviceMemory_Allocate_Args, ctx);
SAME_FIELD(Allocate, bytes, DeviceMemory_Allocate_Args, size);
SAME_FIELD(Allocate, alignment, DeviceMemory_Allocate_Args, alignment);
SAME_FIELD(Allocate, data, DeviceMemory_Allocate_Args, data);
SAME_FIELD(Free, context, DeviceMemory_Free_Args, ctx);
SAME_FIELD(Free, bytes, DeviceMemory_Free_Args, size);
SAME_FIELD(Free, data, DeviceMemory_Free_Args, data);
SAME_FIELD(Api, create_error, Api, XLA_FFI_Error_Create);
SAME_FIELD(Api, get_stream, Api, XLA_FFI_Stream_Get);
SAME_FIELD(Api, allocate, Api, XLA_FFI_DeviceMemory_Allocate);
SAME_FIELD(Api, free, Api, XLA_FFI_DeviceMemory_Free);
SAME_FIELD(Api, get_ordinal, Api, XLA_FFI_DeviceOrdinal_Get);
SAME_FIELD(CallFrame, api, CallFrame, api);
SAME_FIELD(CallFrame, context, CallFrame, ctx);
SAME_FIELD(CallFrame, operands, CallFrame, args);
SAME_FIELD(CallFrame, results, CallFrame, rets);
SAME_FIELD(CallFrame, attributes, CallFrame, attrs);

}  // namespace kiln::xla
