package keys

// Deriver turns a name into a key. It hashes the name's bytes as they are:
// no trimming, case folding or Unicode normalisation.
type Deriver func(name string) Key

// Namespace returns a Deriver of Pair(class, id) keys, where id is the low 32
// bits of d's key, or its id if d gives pairs.
func Namespace(class int32, d Deriver) Deriver {
	return func(name string) Key { return Pair(class, int32(d(name).bits)) }
}

// NamedNamespace is [Namespace] with the low 32 bits of d(name) as the class.
func NamedNamespace(name string, d Deriver) Deriver {
	return Namespace(int32(d(name).bits), d)
}
