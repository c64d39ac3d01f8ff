package family_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// Retire leaves behind, unnoticed, any family that is not registered. Code can name such a family only by filling in
// an Address or a Family by hand.
func TestOnlyThisPackageNamesFamilies(t *testing.T) {
	exempt := []string{"internal/state/family", "repository/repotest"}
	project, positions := os.DirFS("../../.."), token.NewFileSet()
	checked := 0
	err := fs.WalkDir(project, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") || slices.Contains(exempt, path.Dir(name)) {
			return err
		}
		source, err := fs.ReadFile(project, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		checked++
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.CompositeLit); ok && namesFamily(literal) {
				t.Errorf("%s: register the family in this package, and use its Row", positions.Position(node.Pos()))
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("after %d files: %v", checked, err)
	}
}

func namesFamily(literal *ast.CompositeLit) bool {
	name := types.ExprString(literal.Type)
	return len(literal.Elts) > 0 && (name == "driver.Address" || name == "family.Family")
}
