// A pyramid, a swinging chain and bullets. It prints where everything ends up, exactly.
#include <Box2D/Box2D.h>

#include <cstdio>
#include <cstdlib>

// This copy of Box2D reports a failed assertion through Python.
extern "C" {
PyObject *PyExc_AssertionError;
void PyErr_SetString(PyObject *, const char *message) {
  std::puts(message);
  std::abort();
}
}

static b2Body *add(b2World &world, const b2Shape &shape, float x, float y, bool bullet = false) {
  b2BodyDef definition;
  definition.type = b2_dynamicBody;
  definition.position.Set(x, y);
  definition.bullet = bullet;
  b2Body *body = world.CreateBody(&definition);
  body->CreateFixture(&shape, 1.0f);
  return body;
}

int main() {
  b2World world(b2Vec2(0, -10));
  b2BodyDef fixed;
  b2Body *ground = world.CreateBody(&fixed);
  b2Vec2 corners[] = {{-40, 30}, {-40, 0}, {40, 0}, {40, 30}};
  b2ChainShape walls;
  walls.CreateChain(corners, 4);
  ground->CreateFixture(&walls, 0);

  b2PolygonShape box;
  box.SetAsBox(0.5f, 0.5f);
  for (int row = 0; row < 16; row++)
    for (int column = row; column < 16; column++) add(world, box, column * 1.1f - row * 0.55f, 0.5f + row);

  b2Body *previous = ground;
  for (int link = 0; link < 12; link++) {
    b2Body *body = add(world, box, -20 + link * 1.2f, 18);
    b2RevoluteJointDef hinge;
    b2DistanceJointDef rod;
    hinge.Initialize(previous, body, b2Vec2(-20.6f + link * 1.2f, 18));
    rod.Initialize(previous, body, previous->GetPosition(), body->GetPosition());
    link % 3 == 2 ? world.CreateJoint(&rod) : world.CreateJoint(&hinge);
    previous = body;
  }

  b2CircleShape ball;
  ball.m_radius = 0.4f;
  for (int step = 0; step < 900; step++) {
    if (step % 60 == 0) add(world, ball, -30, 2 + step / 100, true)->SetLinearVelocity(b2Vec2(150, 0));
    world.Step(1 / 60.0f, 8, 3);
  }
  for (b2Body *body = world.GetBodyList(); body; body = body->GetNext())
    std::printf("%a %a %a\n", body->GetPosition().x, body->GetPosition().y, body->GetAngle());
}
