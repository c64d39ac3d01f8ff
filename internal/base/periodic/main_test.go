package periodic

import (
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
