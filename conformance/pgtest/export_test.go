package pgtest

// SetDefaultImage lets the fallback to Docker run without a pull.
func SetDefaultImage(image string) { source.Image.Default = image }
