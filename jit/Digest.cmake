# Writes to OUTPUT the definition of kiln::compiler_digest(), over the contents of the files that the file LIST names.

file(READ "${LIST}" sources)
set(digests "")
foreach(source IN LISTS sources)
  file(SHA256 "${source}" digest)
  string(APPEND digests "${digest}")
endforeach()
string(SHA256 digest "${digests}")
file(WRITE "${OUTPUT}" "namespace kiln {\nconst char* compiler_digest() { return \"${digest}\"; }\n}\n")
